"""What the notebooks show. Each function takes a run and returns a view, which Jupyter displays.

A view's `figures` are matplotlib Figures, to restyle or save, and its `data` is the DataFrame behind them.
"""

from enginelab.report.views import *  # noqa: F403
from enginelab.report.views import __all__ as __all__

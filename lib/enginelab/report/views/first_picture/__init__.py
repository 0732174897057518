"""The one picture beside a report's answer, chosen by what the run measured."""

from enginelab.report.tables import RunTables
from enginelab.report.views.first_picture.costs import cost_against_demand
from enginelab.report.views.first_picture.frame import Picture
from enginelab.report.views.first_picture.rankings import before_and_after, highest_loads, ranked_speeds
from enginelab.report.views.first_picture.trade_offs import speed_against_quality, total_against_user_speed

# The first that suits the run is drawn.
_PICTURES = (before_and_after, speed_against_quality, highest_loads, total_against_user_speed, ranked_speeds)


def first_picture(run: RunTables) -> Picture | None:
    """None where there is no speed to show."""
    if run.study.smoke:
        return None
    if run.study.demand:
        return cost_against_demand(run)
    return next(filter(None, (draw(run) for draw in _PICTURES)), None)

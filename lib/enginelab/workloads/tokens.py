"""Find the study's tokenizer. A run goes on without one."""

import threading
from pathlib import Path

from enginelab.common.errors import InputError, LabError
from enginelab.serving.weights import hub
from enginelab.study.schema import Study
from enginelab.workloads.tokenizer import Tokenizer

# The Hub client retries, and its timeouts come from the environment.
_DEADLINE_S = 15


def find_tokenizer(study: Study) -> tuple[Tokenizer | None, str]:
    """The tokenizer and its name, or None and the reason."""
    name = study.tokenizer or study.model or next(iter(study.resolved_arms.values())).model or ""
    revision = study.revision if name == study.model else None
    is_path = name.startswith((".", "/", "~")) or name.endswith(".json")
    if study.tokenizer and is_path and not Path(name).expanduser().exists():
        raise InputError(f"tokenizer: there is no file or folder {name}")
    if "/" not in name and not study.tokenizer and not Path(name).is_dir():
        return None, f"'{name}' is not the name of a Hub model"
    outcome: list[Path | str] = []

    def fetch() -> None:
        try:
            is_file = (path := Path(name).expanduser()).suffix == ".json" and path.is_file()
            outcome.append(path if is_file else hub.one_file(name, "tokenizer.json", revision))
        except (LabError, OSError) as fault:
            outcome.append(str(fault))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(_DEADLINE_S)
    if not outcome or isinstance(file := outcome[0], str):
        return None, str(outcome[0]) if outcome else f"the Hub did not answer in {_DEADLINE_S} s"
    try:
        return Tokenizer(file), name
    except Exception as fault:  # tokenizers raises a bare Exception
        return None, f"the tokenizer of {name} cannot be read: {str(fault)[:200]}"

"""The model's own tokenizer, for counting."""

from pathlib import Path
from typing import Any

import tokenizers


class Tokenizer:
    def __init__(self, file: Path) -> None:
        loaded: Any = tokenizers.Tokenizer.from_file(str(file))
        # A file may ask for truncation or padding, which would falsify counts.
        if hasattr(loaded, "compile"):  # tokenizers 1.0; conda-forge still has 0.x
            loaded.truncation = loaded.padding = None
            loaded = loaded.compile()
        else:
            loaded.no_truncation()
            loaded.no_padding()
        self.file, self._tokenizer = file, loaded

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def count(self, text: str) -> int:
        return len(self.ids(text))

    def count_prompt(self, text: str) -> int:
        """As a server counts a raw prompt: with the start token, if the model has one."""
        return len(self._tokenizer.encode(text, add_special_tokens=True).ids)

    def words(self) -> list[str]:
        """The plain words that the vocabulary has with a space before them, in a fixed order."""
        stems = {token[1:] for token in self._tokenizer.get_vocab() if token[:1] in "Ġ▁"}
        return sorted(stem for stem in stems if len(stem) > 2 and stem.isascii() and stem.isalpha())

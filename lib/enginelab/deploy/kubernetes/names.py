"""The names of an arm's objects. Kubernetes takes far fewer characters in one than an arm's name may have."""

import hashlib
import re
from dataclasses import dataclass

# A StatefulSet's name may have 52 characters, since its pods' labels add a hash to it.
_STEM_LIMIT = 32


@dataclass(frozen=True)
class Names:
    public: str  # of the Service that clients call, the Secret, and all else that there is only one of

    @classmethod
    def of(cls, arm: str) -> "Names":
        """A name that had to change gets a hash, so that two arms never share one."""
        stem = re.sub(r"[^a-z0-9]+", "-", arm.lower())[:_STEM_LIMIT].strip("-")
        if stem != arm or stem.endswith(("-replica", "-router")):
            stem = f"{stem}-{hashlib.sha256(arm.encode()).hexdigest()[:6]}".lstrip("-")
        return cls(f"llm-{stem}")

    @property
    def replicas(self) -> str:
        return f"{self.public}-replica"

    @property
    def router(self) -> str:
        return f"{self.public}-router"

    def pods(self, count: int) -> list[str]:
        return [f"{self.replicas}-{index}" for index in range(count)]

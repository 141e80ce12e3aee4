"""Downloads from the Hugging Face hub, always at one commit."""

import sys
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download


@dataclass(frozen=True)
class Checkpoint:
    repo: str
    commit: str

    def file(self, name: str) -> Path:
        """Returns the file in the hub's cache, or ends the program with the reason why it cannot be had."""
        try:
            return Path(hf_hub_download(self.repo, name, revision=self.commit))
        except OSError as error:
            # The library wraps a refusal in advice to check the connection.
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            sys.exit(
                f"Could not download {name} of {self.repo}: {reason}\n"
                "Try again later, set HF_TOKEN if the hub wants a login, or set HF_ENDPOINT to a mirror."
            )

"""Let SGLang transfer a cache with NIXL on a CPU."""

# Loaded after conda-forge's torch, NIXL crashes.
import nixl_cu12._bindings  # noqa: F401

# isort: split
from nixl._api import nixl_agent

init = nixl_agent.__init__


def init_without_gpu(agent: nixl_agent, *args: object, **options: object) -> None:
    """SGLang registers its cache as GPU memory, wherever it is."""
    init(agent, *args, **options)
    agent.nixl_mems["VRAM"] = agent.nixl_mems["DRAM"]


setattr(nixl_agent, "__init__", init_without_gpu)  # noqa: B010

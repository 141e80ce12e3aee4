"""Let SGLang transfer a cache with NIXL on a CPU."""

import sys


def adapt_nixl() -> None:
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


# The process that renders /metrics gets 5 s to start, and NIXL brings torch with it.
if "prometheus_client" not in " ".join(sys.orig_argv):
    adapt_nixl()

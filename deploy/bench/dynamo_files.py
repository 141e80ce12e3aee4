"""Write what Dynamo's mock engines read: a model's folder without weights, and a profile of timings.

    python dynamo_files.py MODEL_DIR OUT_DIR

The timings are NVIDIA's measurements of Llama-3.1-8B-Instruct-FP8 on one H200, from Dynamo's wheel.
Dynamo's own converter needs a package that cannot be installed from a wheel.
"""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np

MEASURED = Path(sysconfig.get_path("purelib")) / "dynamo/planner/tests/data/profiling_results/H200_TP1P_TP1D"
CONTEXT = 131072


def write_model(source: Path, out: Path) -> None:
    out.mkdir()
    shutil.copy(source / "tokenizer.json", out)
    for name, limits in (("config.json", ("n_positions", "n_ctx")), ("tokenizer_config.json", ("model_max_length",))):
        (out / name).write_text(json.dumps(json.loads((source / name).read_text()) | dict.fromkeys(limits, CONTEXT)))


def write_profile(out: Path) -> None:
    """The mock engines want step times on a grid, so those are interpolated linearly between the measured ones."""
    prefill = np.load(MEASURED / "selected_prefill_interpolation/raw_data.npz")
    decode = np.load(MEASURED / "selected_decode_interpolation/raw_data.npz")
    cache_tokens = decode["max_kv_tokens"][0]
    active, lengths, step_ms = decode["x_kv_usage"] * cache_tokens, decode["y_context_length"], decode["z_itl"]
    active_grid, length_grid = np.linspace(0, cache_tokens, 100), np.unique(lengths)
    by_length = [np.interp(active_grid, active[lengths == length], step_ms[lengths == length]) for length in length_grid]
    np.savez(
        out,
        prefill_isl=prefill["prefill_isl"].astype(float),
        prefill_ttft_ms=prefill["prefill_ttft"],
        decode_active_kv_tokens=active_grid,
        decode_context_length=length_grid,
        decode_itl=np.column_stack(by_length),
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_model(Path(sys.argv[1]), Path(sys.argv[2]) / "model")
    write_profile(Path(sys.argv[2]) / "profile.npz")

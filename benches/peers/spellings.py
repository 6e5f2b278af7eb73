"""Times a small call of the Python package, however it is spelled, beside PyTorch's cast to FP8."""

from functools import partial

import mxcast
import torch
from timing import Work, alternate, wall_clock

SHAPE = (1, 4096)
CALLS_A_BATCH = 200
# Each asks for the same work.
SPELLINGS = {
    "no option": "",
    "rounding": "rounding='rne'",
    "layouts": "scale_layout='linear', orientation='rows'",
    "threads": "threads=1",
    "every default": """scale_rule=None, rounding=None, seed=None, seed_offset=0, global_scale=None,
        global_amax=None, square_blocks=False, rotation=None, stacked=False, group_ends=None,
        importance=None, scale_layout='linear', orientation='rows', threads=None, rows=None""",
}


def batch(work: Work) -> None:
    for _ in range(CALLS_A_BATCH):
        work()


def main() -> None:
    torch.set_num_threads(1)
    x = torch.randn(SHAPE).bfloat16()
    for scheme in ["mxfp4", "nvfp4", "fp8_row"]:
        for out in [None, mxcast.quantize(x, scheme)]:
            names = {"mxcast": mxcast, "x": x, "scheme": scheme, "out": out}
            works: dict[str, Work] = {
                name: eval(f"lambda: mxcast.quantize(x, scheme, out=out, {options})", names)
                for name, options in SPELLINGS.items()
            }
            works["cast"] = lambda: x.to(torch.float8_e4m3fn)
            batches = {name: partial(batch, work) for name, work in works.items()}
            times = alternate(batches, wall_clock, rounds=51)
            cast, slowest = times.pop("cast"), max(times, key=times.__getitem__)
            print(
                f"{scheme:8}{'new arrays' if out is None else 'out=':11}",
                f"{times['no option'] / CALLS_A_BATCH * 1e6:5.1f} µs,",
                f"{times['no option'] / cast:.2f} times the cast;",
                f"at worst {times[slowest] / min(times.values()):.2f} times the fastest: {slowest}",
            )


if __name__ == "__main__":
    main()

"""Print the tables of docs/performance.md."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.speed import families, features, fits, insurance, kernel, scale, space_time, width

parser = argparse.ArgumentParser(description=__doc__)
parts = {
    part.__name__: part
    for part in (
        *(kernel.density, kernel.tails, fits.glmmtmb, fits.series, fits.bambi, fits.start_up),
        *(features.against_pymc, insurance.fremtpl2, fits.recording, scale.growth),
        *(width.width, width.search, features.widening, insurance.answers, features.every_feature),
        *(families.families, space_time.cod, space_time.by_hand, space_time.latent_growth),
        space_time.many_places,
    )
}
parser.add_argument("--only", nargs="+", choices=parts, default=parts)
parser.add_argument(
    "--data", type=Path, help="a folder that holds the data sets that are not shipped"
)
options = parser.parse_args()
parts |= {
    name: partial(parts[name], options.data) for name in ("fremtpl2", "answers", "cod", "by_hand")
}
for name in options.only:
    print(f"\n{name}\n")
    for line in parts[name]():
        print(line, flush=True)

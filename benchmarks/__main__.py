"""python -m benchmarks [SUITE[.PART]]... [NAME=VALUE,...]...

Each part prints Markdown tables. Run nothing else meanwhile. NAME=VALUE narrows the suite `everything`.
"""

import os
import sys
from importlib import import_module

SUITES = [
    "accuracy",
    "default",
    "neighbors",
    "content",
    "reading",
    "latency",
    "online",
    "storefront",
    "scale",
    "sizing",
    "connect",
    "everything",
]
SUITES_WITH_GENERATED_DATA = ("everything", "default.generated")

choices = {
    name: values.split(",") for name, _, values in (argument.partition("=") for argument in sys.argv[1:]) if values
}
for selector in [argument for argument in sys.argv[1:] if "=" not in argument] or SUITES:
    suite, _, part_name = selector.partition(".")
    if suite not in SUITES:
        sys.exit(f"{__doc__}\nSuites: {', '.join(SUITES)}")
    if not selector.startswith(SUITES_WITH_GENERATED_DATA) and "RECSYS_DATA" not in os.environ:
        sys.exit(
            f"The suite {suite} needs RECSYS_DATA: a directory of real data, with score.py and synthetic.py beside it."
        )
    for part in import_module(f"benchmarks.{suite}").PARTS:
        name = part.__name__.removeprefix("measure_")
        if part_name in ("", name):
            print(f"\n### {suite}.{name}: {part.__doc__}\n", flush=True)
            part(**choices if suite == "everything" else {})

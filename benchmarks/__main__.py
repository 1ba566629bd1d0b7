"""Runs the workloads in `benchmarks/workloads` and prints one Markdown table for each."""

import argparse
import importlib
import os
import pkgutil
import sys

import jax

from benchmarks import workloads
from benchmarks.harness import peak_bytes

# These hold the peers' BLAS back. It reads them when it loads, so the process starts again.
BLAS_LIMITS = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
)
# Sized for an accelerator, so it runs only when named.
ON_REQUEST = {"device"}


def main():
    known = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if any(name in os.environ for name in BLAS_LIMITS) and not options.quick:
        free = {name: value for name, value in os.environ.items() if name not in BLAS_LIMITS}
        os.execve(sys.executable, [sys.executable, "-m", "benchmarks", *sys.argv[1:]], free)

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    for name in options.names or [name for name in known if name not in ON_REQUEST]:
        print(f"\n## {name}\n\n| Work | Result | Target | Met |\n|---|---|---|---|")
        for row in importlib.import_module(f"benchmarks.workloads.{name}").run(options.quick):
            met = "" if row.met is None or options.quick else "yes" if row.met else "**no**"
            print(f"| {row.work} | {row.result} | {row.target} | {met} |", flush=True)
    print(f"\nPeak memory of this process: {peak_bytes() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()

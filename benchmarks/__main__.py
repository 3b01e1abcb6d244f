"""daskpca beside its peers, then its passes and memory. Prints Markdown tables."""

import argparse

from benchmarks import (
    analyses,
    bucket,
    coupled,
    engine,
    gaps,
    genotypes,
    limits,
    long_jobs,
    many_workers,
    peers,
    scenes,
    small,
    solvers,
    streams,
    tables,
)

PARTS = {
    "peers": peers.run,
    "engine": engine.run,
    "reanalysis": engine.run_under_a_cap,
    "workers": many_workers.run,
    "solvers": solvers.run,
    "small": small.run,
    "analyses": analyses.run,
    "coupled": coupled.run,
    "gaps": gaps.run,
    "genotypes": genotypes.run,
    "long": long_jobs.run,
    "tables": tables.run,
    "scenes": scenes.run,
    "bucket": bucket.run,
    "limits": limits.run,
    "streams": streams.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small matrices, measured once")
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    for name in options.only or PARTS:
        PARTS[name](options.quick)

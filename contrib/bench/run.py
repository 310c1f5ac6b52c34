#!/usr/bin/python3
"""Times Fanwire beside its peers and the limits. Run it as root, on an otherwise idle machine.

Contenders take turns, and check the data. One that is not installed is reported as absent.
Needs: iproute2 iperf3 linux-perf python3-matplotlib
Peers: libopenmpi-dev libmpich-dev ucx-utils libfabric-bin, and those of the options
"""

import argparse
import re
import sys
from pathlib import Path

from suite import report
from suite.cases import TOPICS
from suite.results import Results
from suite.stage import Stage

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"{', '.join(TOPICS)}; all of them")
parser.add_argument("--build", type=Path, default="build", help="a configured build directory")
parser.add_argument("--results", type=Path, default="results.json", help="to write, or to add to")
parser.add_argument("--cases", default="", metavar="REGEX", help="only these")
parser.add_argument("--contenders", default="", metavar="REGEX", help="only these")
parser.add_argument("--rounds", type=int, help="instead of each case's own number")
parser.add_argument("--openmpi", type=Path, metavar="PREFIX", help="of Open MPI 5, UCC and UCX")
parser.add_argument("--mpich", type=Path, metavar="PREFIX", help="of MPICH 5")
parser.add_argument("--python", type=Path, help="one that has fanwire, NumPy and PyTorch")
parser.add_argument("--report", action="store_true", help="run nothing, and show the results")
parser.add_argument("--docs", type=Path, help="put the tables and charts into this directory")
options = parser.parse_args()
if unknown := set(options.topics) - set(TOPICS):
    parser.error(f"there is no topic {unknown.pop()}")

results = Results(options.results, re.compile(options.contenders), options.rounds)
topics = options.topics or list(TOPICS)
if not options.report:
    with Stage(options) as stage:
        for topic in topics:
            TOPICS[topic](stage, results)
if options.docs:
    report.update_docs(results, options.docs)
print(report.summary(results, topics))
sys.exit(results.failures > 0)

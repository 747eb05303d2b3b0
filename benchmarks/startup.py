"""The cost of a small plan as a whole process: python benchmarks/startup.py

Exits with 1 if it is past 1.6 times the time of importing the dependencies, or past 35 MB.
"""

import sys

from timing import VMPLACE, measure

ARGUMENTS = ("plan", "--vms", "4", "--host", "epyc-7601")
MOST_RATIO, MOST_MB = 1.6, 35

if __name__ == "__main__":
    cost = measure((*VMPLACE, *ARGUMENTS), runs=31)
    print(f"vmplace {' '.join(ARGUMENTS)}: {cost}")
    sys.exit(cost.ratio > MOST_RATIO or cost.peak_mb >= MOST_MB)

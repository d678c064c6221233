import argparse
import sys
from pathlib import Path

from benchmarks import soak as package
from benchmarks.soak.latency import worst_point_reads
from benchmarks.soak.mixed_load import soak


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.soak",
        description=package.__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seconds", type=float, default=120, help="of mixed load; 0 for none")
    parser.add_argument("--kill-every", type=float, default=1, help="mean seconds; 0 for never")
    parser.add_argument("--large-mib", type=int, default=1024, help="beside point reads; or 0")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="to work under")
    parser.add_argument("--seed", type=int, default=0, help="of the requests and kills")
    asked = parser.parse_args()

    if asked.seconds:
        report = soak(asked.folder, asked.seconds, asked.kill_every, asked.seed)
        print(
            f"{asked.seconds:g} s on two workers: {report.writes:,} writes and {report.reads:,} "
            f"reads answered, {report.kills} kills, {report.unanswered} requests cut off, "
            f"{len(report.faults)} faults\n",
            flush=True,
        )
        if report.faults:
            sys.exit("\n".join(report.faults[:20]))
    if asked.large_mib:
        print(f"| Work on {asked.large_mib:,} MiB | Takes | Point reads meanwhile | The slowest |")
        print("|---|--:|--:|--:|")
        for label, seconds, reads, worst in worst_point_reads(asked.folder, asked.large_mib):
            print(f"| {label} | {seconds:.2f} s | {reads:,} | {worst * 1e3:.1f} ms |", flush=True)


if __name__ == "__main__":
    main()

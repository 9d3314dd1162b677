"""Peak memory of `mrc-jax estimate` against the number of samples: python benchmarks/memory.py"""

from timing import print_machine, print_table, run_command


def main() -> None:
    print_machine("jax")
    rows = []
    for dictionary, sparsity in (("gaussian:64x128", "4"), ("gaussian:256x512", "8")):
        few, many = (
            run_command("estimate", dictionary, "--sparsity", sparsity, "--samples", n).megabytes
            for n in ("1e6", "1e8")
        )
        rows.append([dictionary, sparsity, few, many, many / few])
    print_table("Peak resident MB", ["dictionary", "S", "1e6 samples", "1e8", "ratio"], rows)


if __name__ == "__main__":
    main()

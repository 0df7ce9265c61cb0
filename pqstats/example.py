"""The paper's depression analysis, on simulated data: ``python -m pqstats.example``."""

import pqstats


def main() -> None:
    trial = pqstats.load_depression(labels=True)
    results = pqstats.pql(
        ["~ O1", "R2 ~ O1 + A1 + O2"], treat=["A1 ~ O1", "A2 ~ O1 + A1 + O2"], data=trial
    ).fit()
    print("A simulated depression trial of 110 patients, shaped like the paper's example.")
    print("\nAs Tables 4 (stage 1) and 2 (stage 2) of its supplement:\n")
    print(results.summary())
    print("\nAs Table 3, the effect of nortriptyline against mirtazapine, which is twice its f:\n")
    print(results.stage(2).profiles().to_string(index=False, float_format="{:.2f}".format))
    print(f"\n{results.describe_regime()}")


if __name__ == "__main__":
    main()

"""The sentences of a summary: its title, the facts above each table, and the notes below."""

from __future__ import annotations

from pqstats.arrays import Array
from pqstats.nuisance.censored_outcome import CensoringRecord
from pqstats.reporting.facts import METHODS, FitFacts, StageFacts
from pqstats.reporting.numbers import percent

# More names of terms than this would fill several lines.
MOST_NAMED = 12
# By column of the summary's frame: the mark on an interval, and what it means.
MARKS = {
    "guarded": (
        "g",
        "Widened by a small-sample guard, since a few patients or clusters have much influence on "
        "the estimate. as_frame() has the SE and df that were used.",
    ),
    "bias_allowed": ("m", "Widened to allow for maximising over later stages' estimates."),
    "stretched": ("s", "Stretched to hold the coefficient."),
}


def title(fit: FitFacts, yname: str | None) -> str:
    direction = "higher" if fit.maximize else "lower"
    pooled = f", pooled over {fit.imputations} imputations" * bool(fit.imputations)
    outcome = yname or fit.outcome
    about = f"{fit.link.name} link; " if fit.link else ""
    about += f"{direction} is better"
    return f"{METHODS[fit.options.method]} Q-learning of {outcome} ({about}){pooled}"


def unpenalized_name(fit: FitFacts, stage: StageFacts) -> str:
    if stage.number < fit.n_stages:
        return "Hard-max"
    is_weighted = bool(stage.weights) or stage.overlap is not None or fit.reweighted
    return "Weighted " * is_weighted + ("GLM" if fit.link else "OLS")


def stage_lines(fit: FitFacts, stage: StageFacts) -> list[str]:
    """The facts of one stage, each as "Topic: text"."""
    penalty = _selection(fit, stage) if fit.options.select else [_penalty(fit, stage)]
    lines = [_rows(fit, stage), *_arms(stage), *penalty, *_weights(stage)]
    if fit.censoring is not None:
        terms = " + ".join(fit.censoring.terms[stage.number - 1])
        model = f"Cox model on {terms}," if terms else "Kaplan-Meier"
        lines.append(f"Censoring: {model} within the treatments so far")
    if stage.dropout is not None and fit.n_dropped:
        terms = " + ".join(stage.dropout)
        model = f"{terms}, where known before the gap" if terms else "a constant"
        lines.append(f"Dropout: logit of staying on {model}")
    if stage.bias_reduced:
        lines.append("Estimates: bias-reduced (Firth), as the outcome never varies in some group")
    clusters = f" over {fit.n_clusters:,} clusters" * bool(fit.n_clusters)
    covariance = f"Covariance: {fit.cov_type} sandwich{clusters}"
    assumption = "Effects: assume the best treatment at every later stage"
    if fit.is_wide:
        return lines + [assumption] * (stage.number < fit.n_stages)
    if stage.number == fit.n_stages:
        return [*lines, covariance]
    return [*lines, covariance + ", through later stages", assumption]


def footnotes(fit: FitFacts, columns: dict[str, Array]) -> list[str]:
    if fit.is_wide:
        notes = [
            "Only the kept terms are shown. The model has too many terms for an unpenalized fit, "
            "so there are no intervals. To judge the rule, use cross_fitted_value()."
        ]
    elif fit.options.select:
        notes = [
            "A term that left has a coef of 0. Being kept is no evidence that a term matters: see "
            "tailoring(). In both groups of columns an unmarked interval is the unpenalized coef "
            "+/- t*SE, which holds whatever was selected. P-values agree with the intervals."
        ]
    elif fit.options.ci == "wald":
        notes = ["Each interval is coef +/- t*SE, which can undercover when effects are small."]
    elif fit.options.method == "hard-max":
        notes = ["An unmarked interval is coef +/- t*SE. P-values agree with the intervals."]
    else:
        notes = [
            "Shrinkage biases an estimate, so in both groups of columns an unmarked interval is "
            'the unpenalized coef +/- t*SE. P-values agree with the intervals. ci="wald" gives '
            "the paper's interval, around the estimate."
        ]
    if fit.link and "ratio" in columns:
        notes.append(
            "Ratios are exp(coef), and the intercept's is the baseline. With two arms, a treatment "
            "term's is exp(2*coef): the second arm against the first. With more, it is that arm "
            "against their geometric mean."
        )
    for column, (mark, meaning) in MARKS.items():
        if any(values.any() for name, values in columns.items() if name.endswith(column)):
            notes.append(f"{mark}: {meaning}")
    if fit.censoring is not None:
        notes.append(censoring_note(fit.censoring))
    if any(stage.nobs < fit.nobs for stage in fit.stages):
        notes.append(
            "Carried back: patients who had no choice at that stage. They are not in its fit, and "
            "their outcomes count unchanged at any earlier stage and in the regime's value."
        )
    return notes


def censoring_note(censoring: CensoringRecord) -> str:
    terms = " + ".join(dict.fromkeys(term for stage in censoring.terms for term in stage))
    note = (
        f"By the horizon, {censoring.n_events:,} patients had the event and {censoring.n_lost:,} "
        "were censored. Censoring is assumed to be unrelated to the outcome, given the treatments"
        f"{' and ' * bool(terms)}{terms}."
    )
    return note + bool(censoring.n_borrowed) * (
        f" For {censoring.n_borrowed:,} of the censored, nobody with the same treatments was "
        "followed for longer, so patients with the same earlier treatments stand in."
    )


def _rows(fit: FitFacts, stage: StageFacts) -> str:
    used = f"{stage.nobs:,} used" + f" ({stage.eligible})" * bool(stage.eligible)
    carried_back = f", {fit.nobs - stage.nobs:,} carried back" * (stage.nobs < fit.nobs)
    fate = "dropped, with the rest reweighted" if fit.reweighted else "dropped"
    if stage.number in fit.restored:
        fate += "; paths that lost more rows are weighted to keep their share"
    return f"Rows: {used}{carried_back}, {fit.n_dropped:,} {fate}"


def _arms(stage: StageFacts) -> list[str]:
    arms = stage.arms
    if len(arms) > 2:
        coding = f"{', '.join(map(str, arms))}, sum-coded with {arms[0]} omitted"
    else:
        codes = "-1 and +1" if arms == [-1, 1] else f"{arms[0]} = -1, {arms[1]} = +1"
        coding = f"{codes}, so a coefficient is half a difference"
    source = " (found from the data)" * stage.open_arms_inferred
    rules = "; ".join(f"{arms[arm]} if {text}" for arm, text in stage.open_if.items())
    return [f"Arms: {coding}", *([f"Open arms{source}: {rules}"] if rules else [])]


def _penalty(fit: FitFacts, stage: StageFacts) -> str:
    options = fit.options
    if options.method == "hard-threshold":
        return f"Penalty: none; effects are handed back only where p < {options.alpha:g}"
    if not stage.shrunk:
        return "Penalty: none" + " at the first stage" * (options.method == "pq")
    what = "none, with the oracle's effects held at zero"
    if options.method == "pq":
        rule = str(options.rules(fit.n_stages)[stage.number])
        how = {"auto": "auto", "cv": "cross-validated"}.get(rule, "given")
        name = "SCAD" if options.penalty == "scad" else "adaptive lasso"
        name += " by LQA" * (options.solver == "lqa")
        name += ", on main effects too" * options.penalize_main
        what = f"{name}, lambda = {stage.lam:.3g} ({how})"
    if stage.zero_share and not stage.has_zero_subgroup:
        return f"Penalty: {what}; effects shrunk, no subgroup at zero"
    if not stage.zero_share:
        return f"Penalty: {what}; no effect set to zero"
    unit = "subjects" if len(stage.arms) == 2 else "subjects' pairs of arms"
    return f"Penalty: {what}; zero effect for {percent(stage.zero_share)} of {unit}"


def _selection(fit: FitFacts, stage: StageFacts) -> list[str]:
    how = f"{stage.lam:.3g} times the rule's (cross-validated)"
    strength = how if fit.options.select == "cv" else "set by rule"
    lines = [f"Penalty: lasso on whole terms, {strength}"]
    for topic, is_kept in (("Tailoring terms kept", True), ("Tailoring terms dropped", False)):
        names = [name for name, kept in stage.kept.items() if kept == is_kept]
        more = [f"and {len(names) - MOST_NAMED:,} more"] * (len(names) > MOST_NAMED)
        lines.append(f"{topic}: {', '.join(names[:MOST_NAMED] + more) or 'none'}")
    return lines


def _weights(stage: StageFacts) -> list[str]:
    lines = [f"Weights: {stage.weights}"] if stage.weights else []
    if stage.overlap is not None:
        least, _, greatest, effective = stage.overlap.T
        lines.append(
            f"Overlap: {'fitted' if stage.propensity_fitted else 'known'} propensities from "
            f"{least.min():.3f} to {greatest.max():.3f}; effective n per arm "
            + ", ".join(f"{size:,.0f}" for size in effective)
        )
    return lines

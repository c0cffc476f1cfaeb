"""Choosing what the gate judges a model by."""

from dataclasses import replace

from edgekit.arrays import Array
from edgekit.data import Dataset
from edgekit.export.defaults import class_count, ends_in_softmax
from edgekit.export.harm import Measure
from edgekit.export.judge import Budget, Judge, harm_measure
from edgekit.export.metric_judge import ExamJudge, MetricJudge
from edgekit.export.metrics import DetectionMetric, UserMetric
from edgekit.export.options import USUAL_MAX_DROP, Options
from edgekit.export.samples import LEAST_FOR_TOP1
from edgekit.export.trials import Trials
from edgekit.export.verdict import AnyJudge
from edgekit.tasks.classification import class_scores
from edgekit.tasks.registry import task_of

_STEADY_FILES = 250
_FALLBACK = "so outputs were held to --max-error and --max-drop was not checked."


def choose_judge(
    trials: Trials, fitted: Dataset, options: Options, notes: list[str], *, is_val: bool, is_real: bool
) -> tuple[AnyJudge, Measure]:
    """Also returns the measure that ranks layers. Adds to `notes` if the data is too little for a metric."""
    source, max_drop = trials.source, options.max_drop
    if source.task and options.metric is None and is_real and max_drop is not None:
        exam = task_of(source.manifest).exam(trials.data.as_opened())
        if exam is not None:
            return ExamJudge(trials, exam, max_drop), harm_measure(has_classes=False)
        notes.append(f"The held-out data gives the {source.task.name} task nothing to score, {_FALLBACK}")
    has_metric = options.metric is not None or source.box_format is not None
    if has_metric and is_real and max_drop is not None:
        by_metric = _metric_judge(trials, options, max_drop)
        if by_metric.why_unusable is None:
            return by_metric, harm_measure(has_classes=False)
        notes.append(f"{by_metric.why_unusable}, {_FALLBACK}")

    trials, has_labels = trials.within_memory(), is_val and trials.data.reader.labels is not None
    classes = class_count(source, has_labels) if is_real and not (has_metric or source.task) else None
    files = len(set(trials.data.sources))
    if classes and max_drop is not None and files < LEAST_FOR_TOP1:
        notes.append(
            f"Judging top-1 takes {LEAST_FOR_TOP1} held-out samples and there are {files}, {_FALLBACK}"
        )
    if not classes or max_drop is None or files < LEAST_FOR_TOP1:
        return Judge(trials, Budget(None, options.max_error), None), harm_measure(has_classes=False)
    labels = trials.data.labels(classes) if has_labels else None
    others = [] if has_labels or source.state else _further_scores(trials, fitted, _STEADY_FILES - files)
    is_stated = has_labels or source.class_names or ends_in_softmax(source) or max_drop != USUAL_MAX_DROP
    judge = Judge(trials, Budget(max_drop, options.max_error, is_guess=not is_stated), labels, others)
    if judge.doubts_classes:
        notes.append(
            "One value of the output is so often the greatest that it may not be class scores, so it was "
            "also held to --max-error. If it is, give labels as --val, or a --max-drop of your own."
        )
    return judge, harm_measure(has_classes=True)


def _further_scores(trials: Trials, fitted: Dataset, wanted: int) -> list[Array]:
    """The solver's files cannot show a candidate's errors, but the source's margins on them are sound."""
    spare = fitted.without_crops()
    chosen = range(min(len(spare), wanted))
    return replace(trials, data=spare.select(chosen)).of_source(class_scores) if chosen else []


def _metric_judge(trials: Trials, options: Options, max_drop: float) -> MetricJudge:
    # Labels are for whole pictures.
    source, trials = trials.source, replace(trials, data=trials.data.without_crops())
    if options.metric is not None:
        trials = trials.within_memory()
        return MetricJudge(trials, UserMetric(options.metric, trials.data), max_drop)
    assert source.box_format is not None
    assert source.preprocessing is not None
    metric = DetectionMetric(source.box_format, source.preprocessing, source.class_names, trials.data)
    return MetricJudge(trials, metric, max_drop)

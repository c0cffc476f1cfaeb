"""The tasks that a model may name. Each is imported only when one does."""

from pkgutil import resolve_name

from edgekit.bundle import Manifest
from edgekit.errors import ModelError
from edgekit.tasks.plain import PlainTask
from edgekit.tasks.task import Task

TASKS: dict[str, str] = {
    # A model's file gives only the key, so it can never choose what is imported.
    "control": "edgekit.tasks.control.task:ControlTask",
    "crowd": "edgekit.tasks.crowd.task:CrowdTask",
    "diagnosis": "edgekit.tasks.diagnosis.task:DiagnosisTask",
    "scenes": "edgekit.tasks.scenes.task:SceneTask",
}


def task_of(manifest: Manifest) -> Task:
    if manifest.task is None:
        return PlainTask(manifest)
    if manifest.task.name not in TASKS:
        raise ModelError(
            f"the model's task is {manifest.task.name!r}, and this version knows {', '.join(TASKS)}; "
            "upgrade edgekit"
        )
    kind: type[Task] = resolve_name(TASKS[manifest.task.name])
    return kind(manifest)

"""Scene graphs: the objects in a picture, and the relations between them. No torch is needed."""

from edgekit.tasks.scenes.graph import SceneGraph, Thing, Triplet
from edgekit.tasks.scenes.grapher import SceneGrapher

__all__ = ["SceneGraph", "SceneGrapher", "Thing", "Triplet"]

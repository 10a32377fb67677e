"""A model as nested dicts and lists of JSON scalars, arrays and stored groups.

`_KEYS` is the stored format. An attribute may be renamed freely, but a new key needs a new format version.
"""

import dataclasses
from typing import Any

from distkernels.index.landmarks import LandmarkBlock
from distkernels.kernels import KERNELS
from distkernels.learn.calibration import Calibration
from distkernels.learn.conditioning import Conditioner, Unifier
from distkernels.learn.klda import Discriminant, KldaClassifier
from distkernels.learn.model import LearnedKernel, Model
from distkernels.learn.options import FitOptions
from distkernels.learn.source import FeatureKernel
from distkernels.learn.svm import SvmClassifier
from distkernels.settings import Settings

_KEYS: dict[type, tuple[str, ...]] = {
    FitOptions: ("method", "classifier", "kernels", "max_kernels", "landmarks", "seed", "settings"),
    Model: ("learned", "landmarks", "n_sets", "classes", "unifier", "classifier", "calibration"),
    LearnedKernel: ("kernels", "bandwidths", "weights", "pool"),
    FeatureKernel: ("name", "feature", "kernel", "projection"),
    Unifier: ("conditioners", "weights"),
    Conditioner: ("bandwidth", "means", "negative", "gain"),
    KldaClassifier: ("discriminant", "blocks", "lengths", "rms", "columns", "match"),
    Discriminant: ("mean", "basis", "is_triangular"),
    SvmClassifier: ("support", "offsets", "coefficients", "intercepts"),
    Calibration: ("tau", "genuine", "strangers", "false_reject"),
    LandmarkBlock: ("key", "n_bytes", "arrays"),
}
"""The key under which each field of a dataclass is stored, in the order of its fields."""

_NESTED: dict[type, dict[str, type]] = {
    Model: {"learned": LearnedKernel, "unifier": Unifier, "calibration": Calibration},
    LearnedKernel: {"kernels": FeatureKernel},
    Unifier: {"conditioners": Conditioner},
    KldaClassifier: {"discriminant": Discriminant},
}
_CLASSIFIERS = {"klda": KldaClassifier, "svm": SvmClassifier}


def encode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if type(value) not in _KEYS:
        return dict(value.values) if isinstance(value, Settings) else value
    fields = (getattr(value, field.name) for field in dataclasses.fields(value))
    state = dict(zip(_KEYS[type(value)], map(encode, fields), strict=True))
    match value:
        case Model():
            state["classifier"] = {value.classifier.name: state["classifier"]}
        case LearnedKernel():
            state["pool"] = [list(item) for item in value.pool.items()]
        case FeatureKernel():
            state |= {"kernel": value.kernel.name, "fields": value.fields}
    return state


def decode(cls: type, state: Any) -> Any:
    """An instance of `cls`, or a list of them, from what `encode` gave."""
    if isinstance(state, list):
        return [decode(cls, each) for each in state]
    state = state | {key: decode(inner, state[key]) for key, inner in _NESTED.get(cls, {}).items()}
    if cls is Model:
        [(name, classifier)] = state["classifier"].items()
        state["classifier"] = decode(_CLASSIFIERS[name], classifier)
    elif cls is LearnedKernel:
        state["pool"] = dict(state["pool"])
    elif cls is FeatureKernel:
        state["kernel"] = KERNELS[state["kernel"]](**state["fields"])
    return cls(*(state[key] for key in _KEYS[cls]))

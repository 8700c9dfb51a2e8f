"""Tells a user of Keras 2 that nothing is logged, and lets the training go on."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar

from ..._utils import libraries
from ..._utils.problems import warn
from ..call import Call
from ..frames import module_of
from ..list_host import ListHost
from .private import ASKED_BY_KERAS_2, KERAS, TENSORFLOW

_FIXES = {
    "keras": f"Run: pip install 'tensorflow>={TENSORFLOW.oldest}' 'keras>={KERAS.oldest}'",
    "tf_keras": "Import keras in place of tf_keras, and unset TF_USE_LEGACY_KERAS. In TensorFlow "
    f"{TENSORFLOW.oldest} and later, tf.keras is then Keras 3.",
}


class Keras2Host(ListHost):
    attributes: ClassVar[Mapping[str, Any]] = ASKED_BY_KERAS_2

    @classmethod
    def receive(cls, call: Call) -> None:
        if __name__ in libraries.reported:
            return
        libraries.reported.add(__name__)
        package = module_of(call.frame).partition(".")[0]
        warn(
            f"Nothing is logged, because this is {package} {sys.modules[package].__version__} and "
            f"the logging callbacks need Keras {KERAS.oldest} or later. {_FIXES[package]}"
        )

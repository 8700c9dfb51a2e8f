"""Embeddings as the files that TensorBoard's projector reads."""

import io
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from ..._utils.storage import replace_file
from ...values.embedding import Embedding
from ..stdout.text import printable

_CONFIG_FILE = "projector_config.pbtxt"


def write_embedding(folder: Path, stem: str, value: Embedding) -> None:
    config = ProjectorConfig()
    if (folder / _CONFIG_FILE).exists():
        text_format.Parse((folder / _CONFIG_FILE).read_text("utf-8"), config)
    # The page takes whatever follows a colon for a detail, and `stem` has none.
    earlier = [entry for entry in config.embeddings if entry.tensor_name == stem]
    entry = earlier[0] if earlier else config.embeddings.add(tensor_name=stem)

    vectors = io.BytesIO()
    np.savetxt(vectors, value.vectors, "%.9g", "\t")
    entry.tensor_path, entry.metadata_path = f"embeddings/{stem}.tsv", ""
    replace_file(folder / entry.tensor_path, vectors.getvalue())
    if value.labels is not None:
        # A tab would begin a column, and a blank line is skipped.
        lines = (printable(label) if label.strip() else repr(label) for label in value.labels)
        entry.metadata_path = f"embeddings/{stem}.labels.tsv"
        replace_file(folder / entry.metadata_path, "".join(f"{line}\n" for line in lines).encode())
    replace_file(folder / _CONFIG_FILE, text_format.MessageToString(config).encode())

"""Loading transformers' models, each named on the Hugging Face Hub or by a folder that holds a copy."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from anigen.runtime.errors import UserError

_lock = threading.RLock()


@contextmanager
def quietly(library: str = "transformers") -> Iterator[None]:
    """Hide a library's progress bars and its lists of unused weights, and then put its logging back as it was.

    Only one thread at a time may be inside, since loading a model also patches torch's initialisers meanwhile.
    """
    logging = importlib.import_module(f"{library}.utils.logging")

    with _lock:
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()


def load(kind: str, name: str, setting: str, **options: object) -> Any:
    """`kind` is a class of transformers, and `setting` the one with which the user names another model."""
    import transformers

    try:
        with quietly():
            # An export may name the model. By default, transformers would offer to run that repository's code.
            return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot load {setting}={name}: {str(error).splitlines()[0]}\n"
            f"It is downloaded on first use. Without a connection, name a folder that holds a copy with {setting}=."
        ) from None


def network(kind: str, name: str, setting: str, **options: object) -> Any:
    """`load`, refusing a file that lacks some of the weights, which transformers would fill with random numbers."""
    loaded, report = load(kind, name, setting, use_safetensors=True, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise UserError(f"{setting}={name} is not a {kind}. Give {setting}= the Hub name or the folder of one.")
    return loaded

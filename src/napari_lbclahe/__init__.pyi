# The public names. Type checkers read this stub, and lazy_loader parses it at import time.
# In a stub, only the form "name as name" exports a name.

from . import io as io
from ._figure.api import save_figure as save_figure
from ._image.picture import Picture as Picture
from ._model.model import Model as Model
from ._model.model import load_model as load_model
from ._settings.schema import ChannelSettings as ChannelSettings
from ._settings.schema import Settings as Settings
from ._settings.schema import Window as Window
from ._settings.serialization import load_settings as load_settings
from ._training.fine_tuning import fine_tune_model as fine_tune_model
from ._training.trainer import train as train
from ._transforms import Enhancer as Enhancer
from ._transforms import enhance_each as enhance_each
from .api import apply as apply
from .api import clahe as clahe
from .api import enhance as enhance
from .api import explain as explain
from .api import features as features
from .api import predict as predict
from .api import predict_together as predict_together
from .io import read as read
from .io import write as write

__version__: str

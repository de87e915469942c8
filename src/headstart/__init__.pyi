from .api.collect import collect as collect
from .api.evaluate import evaluate as evaluate
from .api.fit_ensemble import fit_ensemble as fit_ensemble
from .api.load import load as load
from .api.methods import METHODS as METHODS
from .api.train import Run as Run
from .api.train import train as train
from .core.errors import DivergedError as DivergedError
from .core.errors import HeadstartError as HeadstartError
from .core.errors import InputError as InputError
from .core.spaces import Box as Box
from .core.spaces import Choice as Choice
from .core.spaces import Dict as Dict
from .core.spaces import Image as Image
from .data.audit import audit as audit
from .data.dirichlet import StickBreaking as StickBreaking
from .data.log import Log as Log
from .data.read import read_log as read_log
from .data.write import write_log as write_log
from .deploy.runtime import DeployedPolicy as DeployedPolicy
from .methods.offline.bc import BC as BC
from .methods.offline.moose import MOOSE as MOOSE
from .nets.ensemble import Ensemble as Ensemble

__version__: str

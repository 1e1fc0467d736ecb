"""The types and ranges of the config keys that algorithms share. Their values are in `configs/`."""

from sotarl.common.config.base import Config as Config
from sotarl.common.config.env import EnvConfig as EnvConfig
from sotarl.common.config.offline import DatasetConfig as DatasetConfig
from sotarl.common.config.offline import EpisodicConfig as EpisodicConfig
from sotarl.common.config.offline import EpisodicOptim as EpisodicOptim
from sotarl.common.config.offline import OfflineConfig as OfflineConfig
from sotarl.common.config.offline import OfflineOptim as OfflineOptim
from sotarl.common.config.offline import OfflinePolyakOptim as OfflinePolyakOptim
from sotarl.common.config.online import BufferConfig as BufferConfig
from sotarl.common.config.online import FineTuningConfig as FineTuningConfig
from sotarl.common.config.online import HandOverConfig as HandOverConfig
from sotarl.common.config.online import NoisyHandOverConfig as NoisyHandOverConfig
from sotarl.common.config.online import NoisyImitationConfig as NoisyImitationConfig
from sotarl.common.config.online import OffPolicyConfig as OffPolicyConfig
from sotarl.common.config.online import OffPolicyOptim as OffPolicyOptim
from sotarl.common.config.online import OnPolicyConfig as OnPolicyConfig
from sotarl.common.config.online import PolyakOptim as PolyakOptim
from sotarl.common.config.online import TaughtConfig as TaughtConfig
from sotarl.common.config.sections import ActorCriticNetworkConfig as ActorCriticNetworkConfig
from sotarl.common.config.sections import ActorOptim as ActorOptim
from sotarl.common.config.sections import CompileConfig as CompileConfig
from sotarl.common.config.sections import Fraction as Fraction
from sotarl.common.config.sections import NetworkConfig as NetworkConfig
from sotarl.common.config.sections import OptimConfig as OptimConfig
from sotarl.common.config.sections import Section as Section
from sotarl.common.config.sections import Seed as Seed

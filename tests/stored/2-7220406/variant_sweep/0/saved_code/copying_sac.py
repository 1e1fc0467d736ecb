"""A user's variant of SAC."""

from pydantic import Field

import sotarl
from sotarl.algos.sac.sac import SAC, SACConfig
from sotarl.common.nn.networks import polyak_update


class CopyingConfig(SACConfig):
    copy_interval: int = Field(4, gt=0, description="Updates between two copies into the target critics.")


class CopyingSAC(SAC):
    config_type = CopyingConfig

    def after_update(self, updates):
        if updates % self.cfg.copy_interval == 0:
            polyak_update(self.target_critics, self.critics, polyak=0)


if __name__ == "__main__":
    sotarl.main(CopyingSAC, "sac")

"""A2C with settings for MuJoCo tasks."""

from sotarl import main
from sotarl.algos.a2c.a2c import A2C

if __name__ == "__main__":
    main(A2C, "a2c_mujoco")

<!-- A 12 kg quadruped with 12 position servos. Only its feet touch the ground, which keeps a step cheap. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.01" iterations="4" ls_iterations="10" tolerance="1e-4">
    <flag island="disable" midphase="disable"/>
  </option>

  <default>
    <geom contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <joint axis="0 1 0" armature="0.01" damping="1"/>
    <position kp="60" forcerange="-24 24"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="hip">
      <joint range="-0.7 2.4"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.024" mass="0.8" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="knee">
      <joint range="-2.7 -0.5"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
    </default>
    <default class="motor"><geom type="sphere" size="0.04" mass="0.5"/></default>
    <default class="foot">
      <!-- With the higher priority, a foot's friction is the contact's. -->
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" contype="1" priority="1" friction="0.8"/>
    </default>
  </default>

  <asset>
    <texture name="sky" type="skybox" builtin="flat" rgb1="0.8 0.87 0.95" rgb2="0.8 0.87 0.95" width="8" height="8"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.62 0.66 0.7" rgb2="0.75 0.78 0.8" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>

  <worldbody>
    <light directional="true" dir="0.2 0.3 -1"/>
    <geom name="ground" type="plane" size="20 20 1" material="tiles" rgba="1 1 1 1" conaffinity="1"/>
    <body name="torso">
      <freejoint/>
      <camera name="track" mode="trackcom" pos="0.5 -1.1 0.35" xyaxes="1.1 0.5 0 -0.13 0.29 1"/>
      <geom type="box" size="0.24 0.12 0.04" mass="6" rgba="0.9 0.55 0.15 1"/>
      <geom name="head" type="box" pos="0.26 0 0.02" size="0.03 0.05 0.03" mass="0"/>
      <body pos="0.21 0.16 0">
        <joint name="front_left_roll" class="roll"/>
        <joint name="front_left_hip" class="hip"/>
        <geom class="motor"/>
        <geom class="hip"/>
        <body pos="0 0 -0.2">
          <joint name="front_left_knee" class="knee"/>
          <geom class="knee"/>
          <geom name="front_left" class="foot"/>
        </body>
      </body>
      <body pos="0.21 -0.16 0">
        <joint name="front_right_roll" class="roll"/>
        <joint name="front_right_hip" class="hip"/>
        <geom class="motor"/>
        <geom class="hip"/>
        <body pos="0 0 -0.2">
          <joint name="front_right_knee" class="knee"/>
          <geom class="knee"/>
          <geom name="front_right" class="foot"/>
        </body>
      </body>
      <body pos="-0.21 0.16 0">
        <joint name="rear_left_roll" class="roll"/>
        <joint name="rear_left_hip" class="hip"/>
        <geom class="motor"/>
        <geom class="hip"/>
        <body pos="0 0 -0.2">
          <joint name="rear_left_knee" class="knee"/>
          <geom class="knee"/>
          <geom name="rear_left" class="foot"/>
        </body>
      </body>
      <body pos="-0.21 -0.16 0">
        <joint name="rear_right_roll" class="roll"/>
        <joint name="rear_right_hip" class="hip"/>
        <geom class="motor"/>
        <geom class="hip"/>
        <body pos="0 0 -0.2">
          <joint name="rear_right_knee" class="knee"/>
          <geom class="knee"/>
          <geom name="rear_right" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="front_left_roll"/>
    <position joint="front_left_hip"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_roll"/>
    <position joint="front_right_hip"/>
    <position joint="front_right_knee"/>
    <position joint="rear_left_roll"/>
    <position joint="rear_left_hip"/>
    <position joint="rear_left_knee"/>
    <position joint="rear_right_roll"/>
    <position joint="rear_right_hip"/>
    <position joint="rear_right_knee"/>
  </actuator>

  <keyframe>
    <key name="standing" qpos="0 0 0.295  1 0 0 0  0 1 -1.6  0 1 -1.6  0 1 -1.6  0 1 -1.6"/>
  </keyframe>
</mujoco>

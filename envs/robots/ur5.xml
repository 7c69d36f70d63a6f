<!-- The first three joints of a UR5, with the masses and servos of Levy et al. (2019).
     Spheres at the elbow and the wrist stand in for the meshes, so that the floor holds the arm up. -->
<mujoco model="ur5">
  <compiler angle="radian" inertiafromgeom="false"/>
  <option timestep="0.005" iterations="4" ls_iterations="6"/>
  <default>
    <joint damping="10"/>
    <geom contype="1" conaffinity="0" solref="0.01 1"/>
    <velocity kv="10" forcerange="-150 150"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 0.1" contype="0" conaffinity="1"/>
    <body name="shoulder" pos="0 0 0.089159">
      <inertial pos="0 0 0" mass="3.7" diaginertia="0.0102675 0.0102675 0.00666"/>
      <joint name="pan" axis="0 0 1"/>
      <body name="upper_arm" pos="0 0.13585 0" quat="1 0 1 0">
        <inertial pos="0 0 0.28" mass="8.393" diaginertia="0.226891 0.226891 0.0151074"/>
        <joint name="lift" axis="0 1 0"/>
        <geom name="elbow" pos="0 0 0.425" size="0.06"/>
        <body name="forearm" pos="0 -0.1197 0.425">
          <inertial pos="0 0 0.25" mass="2.275" diaginertia="0.0494433 0.0494433 0.004095"/>
          <joint name="elbow" axis="0 1 0"/>
          <geom name="wrist" pos="0 0 0.373" size="0.058"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="pan"/>
    <velocity joint="lift"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>

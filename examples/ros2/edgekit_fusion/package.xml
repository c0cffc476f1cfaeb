<?xml version="1.0"?>
<package format="3">
  <name>edgekit_fusion</name>
  <version>0.1.0</version>
  <description>Fuses a dark colour camera with a near-infrared one, and finds objects in the result.</description>
  <maintainer email="edgekit@example.org">edgekit</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

"""A ROS 2 node for edgekit's camera loop."""

<launch>
  <arg name="color" default="color/image_raw"/>
  <arg name="nir" default="nir/image_raw"/>
  <arg name="registration" default="" description="From edgekit register"/>
  <arg name="detector" default="" description="A bundle that was exported with --detector"/>

  <node pkg="edgekit_fusion" exec="fusion" output="screen">
    <remap from="color/image_raw" to="$(var color)"/>
    <remap from="nir/image_raw" to="$(var nir)"/>
    <param name="registration" value="$(var registration)" type="str"/>
    <param name="detector" value="$(var detector)" type="str"/>
  </node>
</launch>

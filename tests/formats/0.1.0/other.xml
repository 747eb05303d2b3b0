<domain type="kvm">
  <name>other</name>
  <memory unit="GiB">2</memory>
  <vcpu>2</vcpu>
  <cputune>
    <vcpupin vcpu="0" cpuset="13"/>
    <vcpupin vcpu="1" cpuset="29"/>
    <emulatorpin cpuset="8,24"/>
  </cputune>
  <numatune>
    <memory mode="strict" nodeset="2"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
  </os>
</domain>

<domain type="xen">
  <name>vm</name>
  <metadata>
    <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" created="yes" policy="dedicated" name="vm">
      <vmplace:devices>
        <vmplace:disk source="/images/os.qcow2" as="xvda"/>
        <vmplace:disk source="/dev/vg/data" as="xvdb"/>
        <vmplace:disk source="/a.iso" as="xvdc"/>
        <vmplace:network source="bridge:br0" as="0"/>
      </vmplace:devices>
    </vmplace:placement>
  </metadata>
  <memory unit="KiB">8388608</memory>
  <currentMemory unit="KiB">8388608</currentMemory>
  <vcpu placement="static">24</vcpu>
  <cputune>
    <vcpupin vcpu="0" cpuset="1"/>
    <vcpupin vcpu="1" cpuset="65"/>
    <vcpupin vcpu="2" cpuset="2"/>
    <vcpupin vcpu="3" cpuset="66"/>
    <vcpupin vcpu="4" cpuset="3"/>
    <vcpupin vcpu="5" cpuset="67"/>
    <vcpupin vcpu="6" cpuset="4"/>
    <vcpupin vcpu="7" cpuset="68"/>
    <vcpupin vcpu="8" cpuset="5"/>
    <vcpupin vcpu="9" cpuset="69"/>
    <vcpupin vcpu="10" cpuset="6"/>
    <vcpupin vcpu="11" cpuset="70"/>
    <vcpupin vcpu="12" cpuset="9"/>
    <vcpupin vcpu="13" cpuset="73"/>
    <vcpupin vcpu="14" cpuset="10"/>
    <vcpupin vcpu="15" cpuset="74"/>
    <vcpupin vcpu="16" cpuset="11"/>
    <vcpupin vcpu="17" cpuset="75"/>
    <vcpupin vcpu="18" cpuset="12"/>
    <vcpupin vcpu="19" cpuset="76"/>
    <vcpupin vcpu="20" cpuset="13"/>
    <vcpupin vcpu="21" cpuset="77"/>
    <vcpupin vcpu="22" cpuset="14"/>
    <vcpupin vcpu="23" cpuset="78"/>
  </cputune>
  <os>
    <type arch="x86_64" machine="xenfv">hvm</type>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
    <pae/>
  </features>
  <cpu mode="host-passthrough">
    <topology sockets="1" dies="4" cores="3" threads="2"/>
    <numa>
      <cell id="0" cpus="0-11" memory="4194304" unit="KiB">
        <distances>
          <sibling id="0" value="10"/>
          <sibling id="1" value="16"/>
        </distances>
      </cell>
      <cell id="1" cpus="12-23" memory="4194304" unit="KiB">
        <distances>
          <sibling id="0" value="16"/>
          <sibling id="1" value="10"/>
        </distances>
      </cell>
    </numa>
  </cpu>
  <clock offset="utc"/>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2"/>
      <source file="/images/os.qcow2"/>
      <target dev="xvda" bus="xen"/>
    </disk>
    <disk type="block" device="disk">
      <driver name="phy" type="raw"/>
      <source dev="/dev/vg/data"/>
      <target dev="xvdb" bus="xen"/>
    </disk>
    <disk type="file" device="cdrom">
      <driver name="qemu" type="raw"/>
      <source file="/a.iso"/>
      <target dev="xvdc" bus="xen"/>
      <readonly/>
    </disk>
    <interface type="bridge">
      <source bridge="br0"/>
    </interface>
    <serial type="pty"/>
    <console type="pty"/>
  </devices>
</domain>

<domain type="kvm">
  <name>a</name>
  <metadata>
    <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" created="yes" policy="shared" name="a">
      <vmplace:devices/>
      <vmplace:spec id="site" name="a"/>
      <vmplace:host id="00000000"/>
    </vmplace:placement>
  </metadata>
  <memory unit="KiB">32768</memory>
  <currentMemory unit="KiB">32768</currentMemory>
  <vcpu placement="static" cpuset="1-7,65-71">1</vcpu>
  <cputune>
    <emulatorpin cpuset="0,64"/>
  </cputune>
  <numatune>
    <memory mode="restrictive" nodeset="0"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode="host-passthrough" check="none" migratable="on">
    <topology sockets="1" cores="1" threads="1"/>
  </cpu>
  <clock offset="utc">
    <timer name="rtc" tickpolicy="catchup"/>
    <timer name="pit" tickpolicy="delay"/>
    <timer name="hpet" present="no"/>
  </clock>
  <devices>
    <serial type="pty"/>
    <console type="pty"/>
    <channel type="unix">
      <target type="virtio" name="org.qemu.guest_agent.0"/>
    </channel>
    <graphics type="vnc">
      <listen type="none"/>
    </graphics>
    <video>
      <model type="vga"/>
    </video>
    <memballoon model="virtio"/>
  </devices>
</domain>

<domain type="kvm">
  <name>edge</name>
  <metadata>
    <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" created="yes" policy="one-per-core" realtime="yes" emulator="core"/>
  </metadata>
  <memory unit="KiB">1048576</memory>
  <currentMemory unit="KiB">1048576</currentMemory>
  <memoryBacking>
    <hugepages>
      <page size="1048576" unit="KiB"/>
    </hugepages>
    <nosharepages/>
    <locked/>
    <source type="memfd"/>
  </memoryBacking>
  <vcpu placement="static">2</vcpu>
  <cputune>
    <vcpupin vcpu="0" cpuset="14"/>
    <vcpupin vcpu="1" cpuset="15"/>
    <emulatorpin cpuset="12,28"/>
    <vcpusched vcpus="1" scheduler="fifo" priority="1"/>
  </cputune>
  <numatune>
    <memory mode="strict" nodeset="2"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
    <pmu state="off"/>
    <kvm>
      <hint-dedicated state="on"/>
    </kvm>
  </features>
  <cpu mode="host-passthrough" check="none" migratable="off">
    <topology sockets="1" cores="2" threads="1"/>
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
    <memballoon model="none"/>
  </devices>
</domain>

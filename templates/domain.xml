<domain type="kvm">
  <name/>
  <metadata>
    <libosinfo:libosinfo xmlns:libosinfo="http://libosinfo.org/xmlns/libvirt/domain/1.0">
      <libosinfo:os id="http://microsoft.com/win/10"/>
    </libosinfo:libosinfo>
  </metadata>
  <memory unit="KiB">1</memory>
  <vcpu placement="static">1</vcpu>
  <os firmware="efi">
    <type arch="x86_64" machine="q35">hvm</type>
    <firmware>
      <feature enabled="no" name="secure-boot"/>
    </firmware>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
    <gic version="3"/>
    <hyperv>
      <relaxed state="on"/>
      <vapic state="on"/>
      <spinlocks state="on" retries="8191"/>
      <vpindex state="on"/>
      <runtime state="on"/>
      <synic state="on"/>
      <stimer state="on"/>
      <tlbflush state="on"/>
      <ipi state="on"/>
    </hyperv>
    <pmu state="off"/>
  </features>
  <cpu mode="host-passthrough" check="none" migratable="on"/>
  <cpu mode="custom" match="exact" check="none">
    <model fallback="forbid">Haswell-noTSX</model>
  </cpu>
  <cpu mode="maximum" check="none"/>
  <clock offset="utc">
    <timer name="rtc" tickpolicy="catchup"/>
    <timer name="pit" tickpolicy="delay"/>
    <timer name="hpet" present="no"/>
    <timer name="hypervclock" present="yes"/>
  </clock>
  <devices>
    <serial type="pty"/>
    <console type="pty"/>
    <channel type="unix">
      <target type="virtio" name="org.qemu.guest_agent.0"/>
    </channel>
    <input type="tablet" bus="usb"/>
    <graphics type="vnc">
      <listen type="none"/>
    </graphics>
    <video>
      <model type="vga"/>
    </video>
    <memballoon model="virtio"/>
  </devices>
</domain>

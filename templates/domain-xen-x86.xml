<domain type="xen">
  <name/>
  <memory unit="KiB">1</memory>
  <vcpu placement="static">1</vcpu>
  <os>
    <type arch="x86_64" machine="xenfv">hvm</type>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
    <pae/>
    <viridian/>
  </features>
  <cpu mode="host-passthrough"/>
  <clock offset="utc"/>
  <devices>
    <serial type="pty"/>
    <console type="pty"/>
  </devices>
</domain>

<domain type="xen">
  <name/>
  <memory unit="KiB">1</memory>
  <vcpu placement="static">1</vcpu>
  <os>
    <type machine="xenpv">xen</type>
  </os>
  <devices>
    <console type="pty"/>
  </devices>
</domain>

<domain>
  <features><acpi/><apic/></features>
  <devices>
    <interface type='vhostuser'>
      <source type='unix' path='/run/openvswitch/$name.sock' mode='server'/>
      <model type='virtio'/>
    </interface>
    <console type='pty'/>
  </devices>
</domain>

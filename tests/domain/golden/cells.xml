<domain type="kvm">
  <name>vm</name>
  <metadata>
    <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" created="yes" policy="dedicated" cpu="savable" name="vm">
      <vmplace:devices>
        <vmplace:hostdev source="0000:01:00.0"/>
        <vmplace:hostdev source="0000:01:00.1"/>
        <vmplace:hostdev source="0000:21:00.0"/>
      </vmplace:devices>
    </vmplace:placement>
  </metadata>
  <memory unit="KiB">8388608</memory>
  <currentMemory unit="KiB">8388608</currentMemory>
  <memoryBacking>
    <hugepages>
      <page size="1048576" unit="KiB"/>
    </hugepages>
    <nosharepages/>
  </memoryBacking>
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
    <emulatorpin cpuset="0,8,64,72"/>
  </cputune>
  <numatune>
    <memory mode="strict" nodeset="0-1"/>
    <memnode cellid="0" mode="strict" nodeset="0"/>
    <memnode cellid="1" mode="strict" nodeset="1"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
    <boot dev="cdrom"/>
  </os>
  <features>
    <acpi/>
    <apic/>
    <kvm>
      <hint-dedicated state="on"/>
    </kvm>
  </features>
  <cpu mode="host-passthrough" check="none" migratable="on">
    <topology sockets="1" dies="4" cores="3" threads="2"/>
    <feature policy="require" name="topoext"/>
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
  <clock offset="utc">
    <timer name="rtc" tickpolicy="catchup"/>
    <timer name="pit" tickpolicy="delay"/>
    <timer name="hpet" present="no"/>
  </clock>
  <devices>
    <controller type="pci" index="0" model="pcie-root"/>
    <controller type="pci" index="1" model="pcie-expander-bus">
      <target busNr="254">
        <node>0</node>
      </target>
    </controller>
    <controller type="pci" index="2" model="pcie-root-port">
      <address type="pci" domain="0x0000" bus="0x01" slot="0x00" function="0x0"/>
    </controller>
    <controller type="pci" index="3" model="pcie-expander-bus">
      <target busNr="252">
        <node>1</node>
      </target>
    </controller>
    <controller type="pci" index="4" model="pcie-root-port">
      <address type="pci" domain="0x0000" bus="0x03" slot="0x00" function="0x0"/>
    </controller>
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
    <hostdev mode="subsystem" type="pci" managed="yes">
      <source>
        <address domain="0x0000" bus="0x01" slot="0x00" function="0x0"/>
      </source>
      <address type="pci" domain="0x0000" bus="0x02" slot="0x00" function="0x0" multifunction="on"/>
    </hostdev>
    <hostdev mode="subsystem" type="pci" managed="yes">
      <source>
        <address domain="0x0000" bus="0x01" slot="0x00" function="0x1"/>
      </source>
      <address type="pci" domain="0x0000" bus="0x02" slot="0x00" function="0x1"/>
    </hostdev>
    <hostdev mode="subsystem" type="pci" managed="yes">
      <source>
        <address domain="0x0000" bus="0x21" slot="0x00" function="0x0"/>
      </source>
      <address type="pci" domain="0x0000" bus="0x04" slot="0x00" function="0x0"/>
    </hostdev>
    <memballoon model="none"/>
  </devices>
</domain>

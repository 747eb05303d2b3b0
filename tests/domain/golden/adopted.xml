<!-- kept in git -->
<domain xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0" type="kvm">
    <name>vm</name>
    <uuid>6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41</uuid>
    <metadata>
        <app:note xmlns:app="urn:app">mixed <b>content</b> </app:note>
        <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" policy="dedicated" name="vm" uuid="6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41"/>
    </metadata>
    <memory unit="GB">8</memory>
    <currentMemory unit="GB">6</currentMemory>
    <vcpu placement="static">4</vcpu>
    <iothreadids>
        <iothread id="4"/>
    </iothreadids>
    <cputune>
        <!-- half a CPU each -->
        <shares>512</shares>
        <quota>50000</quota>
        <vcpupin vcpu="0" cpuset="44"/>
        <vcpupin vcpu="1" cpuset="108"/>
        <vcpupin vcpu="2" cpuset="41-43,45-47,105-107,109-111"/>
        <vcpupin vcpu="3" cpuset="41-43,45-47,105-107,109-111"/>
        <emulatorpin cpuset="40,104"/>
        <iothreadpin iothread="4" cpuset="40,104"/>
        <vcpusched vcpus="1" scheduler="rr" priority="7"/>
    </cputune>
    <numatune>
      <memory mode="strict" nodeset="5"/>
    </numatune>
    <os><type arch="x86_64" machine="pc-q35-7.2">hvm</type></os>
    <cpu mode="host-model">
      <topology sockets="1" cores="2" threads="2"/>
      <feature policy="require" name="topoext"/>
    </cpu>
    <devices>
        <graphics type="vnc" passwd="hunter2"/>
        <hostdev mode="subsystem" type="pci">
            <source><address bus="0x41"/></source>
            <address type="pci" bus="0x05"/>
        </hostdev>
    </devices>
    <qemu:commandline><qemu:arg value="-no-hpet"/></qemu:commandline>
</domain>

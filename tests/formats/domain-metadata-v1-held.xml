<domain type="kvm">
  <name>router</name>
  <uuid>6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41</uuid>
  <metadata>
    <vmplace:placement xmlns:vmplace="urn:vmplace:domain" version="1" policy="dedicated" created="yes" name="router" uuid="6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41" nodes="0">
      <vmplace:devices>
        <vmplace:network source="default" as="52:54:00:00:00:01"/>
      </vmplace:devices>
      <vmplace:spec id="site-a" name="router"/>
      <vmplace:apart by="socket">
        <vmplace:vm name="router"/>
        <vmplace:vm name="standby"/>
      </vmplace:apart>
      <vmplace:host id="00000000"/>
    </vmplace:placement>
    <vmplace-hold:hold xmlns:vmplace-hold="urn:vmplace:hold" version="1" name="router" uuid="6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41"/>
  </metadata>
  <memory unit="GiB">4</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
  </os>
</domain>

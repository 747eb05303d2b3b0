"""A small host, as `virsh capabilities` describes it."""

from vmplace.host.capabilities import read_capabilities

XML = """<!-- a comment first -->
<capabilities><host>
  <cpu><arch>aarch64</arch><vendor>ARM</vendor><topology sockets='1' cores='64' threads='1'/>
    <pages unit='KiB' size='64'/><pages unit='KiB' size='2048'/></cpu>
  <topology><cells num='2'>
    <cell id='16'>
      <memory unit='GiB'>8</memory>
      <pages size='64'>1000</pages><pages size='2048'>5</pages>
      <distances><sibling id='3' value='40'/><sibling id='16' value='10'/></distances>
      <cache level='3'><size value='1' unit='GiB'/></cache>
      <cpus num='3'>
        <cpu id='0' socket_id='56' core_id='0' siblings='0,8'/>
        <cpu id='8' socket_id='56' core_id='0' siblings='0,8'/>
        <cpu id='1' socket_id='56' core_id='0' siblings='1,9'/>
      </cpus>
    </cell>
    <cell id='3'><memory>1024</memory><cpus num='0'/></cell>
  </cells></topology>
  <cache>
    <bank id='0' level='2' size='2' unit='MiB' cpus='0,8'/>
    <bank id='0' level='3' size='32' unit='MiB' cpus='0-1,8-9'/>
  </cache>
</host>
<guest><arch name='x86_64'><domain type='kvm'/></arch></guest>
<guest><arch name='aarch64'><domain type='qemu'/></arch></guest>
</capabilities>"""


def read(text):
    return read_capabilities(text.encode(), "caps.xml")

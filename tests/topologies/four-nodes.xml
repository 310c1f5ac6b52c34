<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0xf" complete_nodeset="0xf" allowed_cpuset="0xff" allowed_nodeset="0xf">
    <info name="Description" value="Made up: two sockets of two NUMA nodes, each with two processors and an adapter"/>
    <object type="Package" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3">
      <object type="Group" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
        <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00"/>
      </object>
      <object type="Group" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2">
        <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PCIDev" pci_busid="0000:20:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0xc" complete_nodeset="0xc">
      <object type="Group" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4">
        <object type="NUMANode" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4"/>
        <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x4" complete_nodeset="0x4"/>
        <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x4" complete_nodeset="0x4"/>
        <object type="PCIDev" pci_busid="0000:30:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00"/>
      </object>
      <object type="Group" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8">
        <object type="NUMANode" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PCIDev" pci_busid="0000:40:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00"/>
      </object>
    </object>
  </object>
</topology>

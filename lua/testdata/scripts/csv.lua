for line in ("id,name,score\n1,alpha,9.5\n2,,7\n"):gmatch("[^\n]+") do
  local fields = {}
  for field in (line .. ","):gmatch("([^,]*),") do fields[#fields + 1] = field end
  print(#fields, table.concat(fields, "|"), tonumber(fields[3]))
end

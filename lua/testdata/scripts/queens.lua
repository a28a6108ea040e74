local function place(row, n, columns, rising, falling)
  if row > n then return 1 end
  local found = 0
  for column = 1, n do
    if not (columns[column] or rising[row + column] or falling[row - column]) then
      columns[column], rising[row + column], falling[row - column] = true, true, true
      found = found + place(row + 1, n, columns, rising, falling)
      columns[column], rising[row + column], falling[row - column] = nil, nil, nil
    end
  end
  return found
end
print(place(1, 7, {}, {}, {}))

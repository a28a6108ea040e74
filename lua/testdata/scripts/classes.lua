local Shape = {}
Shape.__index = Shape
function Shape.new(class, fields) return setmetatable(fields, class) end
function Shape:describe() return self.name .. " of area " .. self:area() end
local Square = setmetatable({ name = "square" }, Shape)
Square.__index = Square
function Square:area() return self.side * self.side end
local square = Square:new { side = 3 }
print(square:describe(), getmetatable(square) == Square, rawget(square, "name"))

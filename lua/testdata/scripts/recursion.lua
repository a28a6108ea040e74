local function factorial(n) return n <= 1 and 1 or n * factorial(n - 1) end
local function countdown(n) if n == 0 then return "done" end return countdown(n - 1) end
local function depth(n) if n == 0 then return 0 end return 1 + depth(n - 1) end
local memo = setmetatable({ [0] = 0, 1 }, { __index = function(t, n)
  t[n] = t[n - 1] + t[n - 2]
  return t[n]
end })
print(factorial(20), countdown(50000), depth(10000), memo[90])

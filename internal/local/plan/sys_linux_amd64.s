#include "textflag.h"

// func sys(number, a, b, c, d uintptr) int
TEXT ·sys(SB), NOSPLIT, $0-48
	MOVQ number+0(FP), AX
	MOVQ a+8(FP), DI
	MOVQ b+16(FP), SI
	MOVQ c+24(FP), DX
	MOVQ d+32(FP), R10
	XORQ R8, R8
	XORQ R9, R9
	SYSCALL
	MOVQ AX, ret+40(FP)
	RET

// func sys6(number uintptr, args *[6]uintptr) int
TEXT ·sys6(SB), NOSPLIT, $0-24
	MOVQ args+8(FP), AX
	MOVQ 0(AX), DI
	MOVQ 8(AX), SI
	MOVQ 16(AX), DX
	MOVQ 24(AX), R10
	MOVQ 32(AX), R8
	MOVQ 40(AX), R9
	MOVQ number+0(FP), AX
	SYSCALL
	MOVQ AX, ret+16(FP)
	RET

// func clone(flags, top uintptr, first func()) int
TEXT ·clone(SB), NOSPLIT, $0-32
	MOVQ flags+0(FP), DI
	MOVQ top+8(FP), SI
	MOVQ first+16(FP), R12
	XORQ DX, DX
	XORQ R10, R10
	XORQ R8, R8
	MOVQ $56, AX // SYS_clone
	SYSCALL
	TESTQ AX, AX
	JZ child
	MOVQ AX, ret+24(FP)
	RET

child:
	MOVQ R12, DX
	MOVQ (DX), AX
	CALL AX
	UNDEF

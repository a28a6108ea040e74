#include "textflag.h"

// func sys(number, a, b, c, d uintptr) int
TEXT ·sys(SB), NOSPLIT, $0-48
	MOVD number+0(FP), R8
	MOVD a+8(FP), R0
	MOVD b+16(FP), R1
	MOVD c+24(FP), R2
	MOVD d+32(FP), R3
	MOVD ZR, R4
	MOVD ZR, R5
	SVC
	MOVD R0, ret+40(FP)
	RET

// func sys6(number uintptr, args *[6]uintptr) int
TEXT ·sys6(SB), NOSPLIT, $0-24
	MOVD number+0(FP), R8
	MOVD args+8(FP), R6
	MOVD 0(R6), R0
	MOVD 8(R6), R1
	MOVD 16(R6), R2
	MOVD 24(R6), R3
	MOVD 32(R6), R4
	MOVD 40(R6), R5
	SVC
	MOVD R0, ret+16(FP)
	RET

// func clone(flags, top uintptr, first func()) int
TEXT ·clone(SB), NOSPLIT, $0-32
	MOVD flags+0(FP), R0
	MOVD top+8(FP), R1
	MOVD first+16(FP), R26
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	MOVD $220, R8 // SYS_clone
	SVC
	CBZ  R0, child
	MOVD R0, ret+24(FP)
	RET

child:
	MOVD (R26), R0
	CALL (R0)
	UNDEF
